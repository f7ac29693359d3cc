"""Settings as each program spells them."""
