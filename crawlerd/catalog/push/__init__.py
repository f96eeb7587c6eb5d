"""What may be sent to Discovery, how it is sent, and the record of what Discovery holds."""
