//! Power cuts. `kill -9` leaves unsynced writes with the kernel; this takes them away.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use crate::network::run;

const SECTOR: u64 = 512;

/// Builds the library that nodes must preload.
pub async fn build_shim(home: &Path) -> PathBuf {
    let library = home.join("synced.so");
    run(&format!("cc -shared -fPIC -Wall -Werror -xc - -o {}", library.display()), include_str!("synced.c")).await;
    library
}

/// Of what each file has not synced, nothing stays, or a first part. Its length may stay, with zeros in place of the rest.
pub fn cut(data_dir: &Path, random: &mut fastrand::Rng) {
    for path in if data_dir.exists() { quoron_tests::files_in(data_dir) } else { Vec::new() } {
        let mut synced = [0; 8];
        let _ = rustix::fs::getxattr(&path, "user.synced", &mut synced[..]);
        let (synced, length) = (u64::from_ne_bytes(synced), fs::metadata(&path).unwrap().len());
        if synced < length {
            let torn = random.u64(synced..=length.min(synced + 16 * SECTOR));
            let (kept, keeps_length) = (if random.bool() { synced } else { torn }, random.bool());
            let file = File::options().write(true).open(&path).unwrap();
            file.set_len(if keeps_length { (kept / SECTOR * SECTOR).max(synced) } else { kept }).unwrap();
            if keeps_length {
                file.set_len(length).unwrap();
            }
        }
    }
}
