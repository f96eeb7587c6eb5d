-- How fresh each index and catalog is.
SELECT 1;
