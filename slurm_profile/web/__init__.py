"""The portal: `profjob serve`."""
