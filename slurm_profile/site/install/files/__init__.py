"""The hooks, the unit and the SPANK plugin, as templates."""
