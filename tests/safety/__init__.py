"""Safety: no request changes the answer of another, shuts it out or ends the server."""
