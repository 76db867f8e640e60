"""Stand-ins for models, at each place where an agent may call one."""
