"""The dashboard: pages that are rendered on the server from client/, and a script that keeps them current."""
