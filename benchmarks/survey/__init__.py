"""Every public feature on inputs that nothing was tuned to, beside what a user would write instead."""
