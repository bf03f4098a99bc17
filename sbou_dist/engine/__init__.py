"""Study-independent engine: experiment definitions, seeding, scheduling and execution."""
