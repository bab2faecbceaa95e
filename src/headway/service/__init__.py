"""What keeps pipelines running unattended: scheduler, dashboard, alerts, telemetry."""
