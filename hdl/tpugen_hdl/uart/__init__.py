"""The UART shell: a serial link to the host, and on-chip RAM as both of the core's memories."""
