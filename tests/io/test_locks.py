import concurrent.futures
import contextlib
import os
import subprocess
import sys
import time

import pytest

from t5keras.io import locks, storage

in_a_bucket = pytest.mark.parametrize("root", ["bucket"], indirect=True)


def take(folder, patience=0.0):
    with locks.lock(folder, patience) as is_held:
        return is_held()


def test_a_second_holder_is_refused_until_the_first_has_ended(root):
    with locks.lock(root) as is_held:
        with pytest.raises(locks.Busy):
            take(root)
        assert is_held()
    assert take(root)


def test_a_patient_process_waits_for_the_holder(root):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with locks.lock(root):
            second = pool.submit(take, root, 60)
            time.sleep(4 * locks.WAIT_SECONDS)
            assert not second.done()
        assert second.result()


def test_of_many_that_start_together_one_holds_it_at_a_time(root):
    inside, most = [], []

    def work(_):
        with locks.lock(root, 60):
            inside.append(1)
            time.sleep(0.003)
            most.append(len(inside))
            inside.pop()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(9)))
    assert most == [1] * 9


def test_a_holder_may_remove_the_folder_that_others_wait_for(tmp_path):
    folder, inside, most = str(tmp_path / "out"), [], []

    def work(_):
        with locks.lock(folder, 60):
            inside.append(1)
            assert "lock" in os.listdir(folder)  # Beside it, filelock 4.7 may have a waiter's probe.
            most.append(len(inside))
            inside.pop()
            os.remove(f"{folder}/lock")
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(300)))
    assert most == [1] * 300


def test_the_lock_of_a_killed_process_ends_with_it(tmp_path, short_leases):
    script = "import sys\nfrom t5keras.io import locks\nwith locks.lock(sys.argv[1]): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(locks.Busy):
            take(str(tmp_path))
        holder.kill()
    assert take(str(tmp_path))


@in_a_bucket
def test_a_lease_that_is_not_renewed_expires(root, monkeypatch, capsys):
    monkeypatch.setattr(locks, "EXPIRE_SECONDS", 0.2)
    storage.write_bytes(f"{root}/lease-killed", b"7\n")
    start = time.monotonic()
    assert take(root)
    assert time.monotonic() - start > 0.2
    assert "lease-killed" in capsys.readouterr().err
    assert storage.list_folder(root) == []


@in_a_bucket
def test_a_renewed_lease_outlasts_the_time_of_expiry(root, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRE_SECONDS", 0.6)
    with locks.lock(root) as is_held:
        with pytest.raises(locks.Busy):
            take(root, patience=0.8)
        assert is_held()


@in_a_bucket
def test_a_holder_that_stood_still_finds_that_it_was_taken_over(root, monkeypatch):
    monkeypatch.setattr(locks, "EXPIRE_SECONDS", 0.05)
    monkeypatch.setattr(locks, "_renew", lambda *_: None)
    with locks.lock(root) as first, locks.lock(root) as second:
        assert (first(), second()) == (False, True)


@in_a_bucket
def test_a_lost_lease_is_not_written_again(root, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.2)
    with locks.lock(root) as is_held:
        storage.remove(os.path.join(root, *storage.list_folder(root)))
        time.sleep(0.3)
        assert not is_held()
