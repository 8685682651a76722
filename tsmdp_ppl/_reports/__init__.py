"""Tables, text and files made from results."""
