"""`shardwright inspect`: what a dataset or TFRecord files hold."""
