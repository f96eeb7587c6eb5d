-- Triggers of one seller.
SELECT 1;
