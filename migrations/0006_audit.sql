-- What audits found in Discovery.
SELECT 1;
