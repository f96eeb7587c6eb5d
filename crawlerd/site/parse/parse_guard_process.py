"""The program that `trial.py` runs. It parses each page that it is sent, and dies of any that costs too much.

It imports nothing of crawlerd, so that it starts quickly. Its argument is the folder that holds selectolax.
"""

import resource
import signal
import struct
import sys

REQUEST = struct.Struct("=Q?Qd")
"""The page's length, the scripting flag, bytes of memory and seconds of CPU. The page follows."""
DONE = b"."


def main() -> None:
    sys.path.append(sys.argv[1])
    from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
    while True:
        sys.stdout.buffer.write(DONE)
        sys.stdout.buffer.flush()
        if not (request := sys.stdin.buffer.read(REQUEST.size)):
            return
        length, scripting, memory, seconds = REQUEST.unpack(request)
        if ceiling != resource.RLIM_INFINITY:
            memory = min(memory, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (memory, ceiling))
        markup = sys.stdin.buffer.read(length)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        tree = LexborHTMLParser(markup, options=LexborDocumentOptions.WO_EVENTS, scripting=scripting)
        # Had the parser passed over a failed allocation, this one would fail too.
        spare = bytes(2 * length + 65536)
        del tree, markup, spare
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    main()
