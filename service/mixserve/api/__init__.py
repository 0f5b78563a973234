"""The HTTP service. `app.create_app` builds it, and `server.serve` runs it."""
