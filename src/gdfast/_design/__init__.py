"""What is known of the columns, whatever the loss and the penalty."""
