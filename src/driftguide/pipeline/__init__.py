"""The public calls: load, sample, inspect, train and train_classifier."""
