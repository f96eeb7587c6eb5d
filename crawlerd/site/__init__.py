"""Polite web crawling."""
