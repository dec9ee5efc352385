"""All that is known of earlier formats. Files are upgraded as they are read, and folders by a command that writes."""
