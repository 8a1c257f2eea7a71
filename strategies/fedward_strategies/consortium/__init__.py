"""What a consortium does beyond one study: census, sweep, and starting from a release."""
