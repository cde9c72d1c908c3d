"""A board's shell: a link to the host, and one RAM as both of the core's memories."""
