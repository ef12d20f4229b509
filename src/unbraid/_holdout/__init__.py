"""Model selection on validation data, and the test-set ledger."""
