"""What real devices need. So far that is circuits as OpenQASM."""
