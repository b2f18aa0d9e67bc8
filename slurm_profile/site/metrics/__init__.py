"""`site metrics`: figures for Prometheus, and a Grafana dashboard for them."""
