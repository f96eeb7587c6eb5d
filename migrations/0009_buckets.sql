-- Blobs in a bucket.
SELECT;
