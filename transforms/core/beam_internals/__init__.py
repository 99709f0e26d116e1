"""Every use of a name that is private to Beam. A test fails when one of them moves."""
