"""From a run, what was seen and the time, to a status and actions. Pure."""
