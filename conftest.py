# The suites boot engines, so they run only when they are named: pytest suites/
collect_ignore = ["suites", "reports"]
