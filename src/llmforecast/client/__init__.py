"""The application layer. The command line, the MCP server and the public functions all call it."""
