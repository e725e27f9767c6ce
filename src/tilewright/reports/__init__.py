"""What Tilewright tells its users about a Program, as data and as files."""
