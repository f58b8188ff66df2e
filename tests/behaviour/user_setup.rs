//! The user's own hooks, helpers and MCP servers run as they do bare, and cannot be changed from inside.
