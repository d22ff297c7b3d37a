"""From a suite file to measured cells."""
