"""Array code around scans, scatters, histograms and masks, as each system would have it written."""
