"""Building blocks. All of them draw cluster text as text: never as markup or escapes."""
