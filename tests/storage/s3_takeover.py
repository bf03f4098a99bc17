"""The lock takeover scenario on S3, as a script for the network namespace of the server."""

import asyncio

from sbou_dist.storage import s3_lease
from sbou_dist.storage.s3fs_adapter import AsyncS3FileSystem
from tests.storage.takeover import WriteBreakpoint, check_takeover_at_each_write

write_breakpoint, original_call = WriteBreakpoint(), AsyncS3FileSystem._call_s3


async def intercept_call(file_system, operation, *arguments, **parameters):
    if operation in ("put_object", "delete_object") and not parameters["Key"].endswith("log/lock"):
        await asyncio.to_thread(write_breakpoint.intercept_write)
    return await original_call(file_system, operation, *arguments, **parameters)


if __name__ == "__main__":
    AsyncS3FileSystem._call_s3 = intercept_call
    # A suspended run does not renew its lease, so the lease can expire immediately.
    s3_lease.RENEWAL_SECONDS, s3_lease.LEASE_SECONDS = 3600, 0
    print(check_takeover_at_each_write("s3://studies/takeover", write_breakpoint, lambda _: None))
