"""Reports: charts that suit the swept keys of result files."""
