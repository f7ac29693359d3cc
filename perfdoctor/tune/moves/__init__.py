"""What is worth a load next. Nothing here touches the machine."""
