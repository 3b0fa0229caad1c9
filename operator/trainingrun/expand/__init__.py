"""From a spec to the objects of one attempt. Pure."""
