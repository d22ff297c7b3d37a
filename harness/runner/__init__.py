"""From a suite to a run folder: plan, budgets, schedule, record."""
