"""Reading and editing IREE's IR."""
