"""What several checks need: statistics, scoring, and the rule for what the baseline excuses."""
