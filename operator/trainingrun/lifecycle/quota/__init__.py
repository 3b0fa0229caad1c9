"""Plain ResourceQuotas count pods one by one, so two gangs can each hold half of what they need for ever.

A run creates its job only when all of its pods fit, after the older runs that wait. Should pods be refused all
the same, it gives back the others and waits again.
"""
