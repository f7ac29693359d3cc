"""Graphics cards, through each maker's driver."""
