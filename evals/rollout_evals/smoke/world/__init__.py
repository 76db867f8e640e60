"""What an agent finds in place of the network, the disk and other programs."""
