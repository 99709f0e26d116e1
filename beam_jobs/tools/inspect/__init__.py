"""Implements `shardwright inspect`, which shows what a dataset or TFRecord files hold."""
