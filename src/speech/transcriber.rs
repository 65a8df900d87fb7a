//! Turns pieces of speech into text as they come, on this machine or by a service.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use tokio::sync::mpsc;
use tokio::task::block_in_place;

use super::{Gate, remote};
use crate::config::{Config, Service, Stt};

pub const LOCAL_PIECES: Range<usize> = 7..29;

pub type Pieces = mpsc::Receiver<Vec<f32>>;

/// How long a piece should be, in seconds. The last one is what the user waits for.
pub fn piece_lengths(config: &Config) -> Range<usize> {
    match config.voice.stt {
        Ok(Stt::Remote(_)) => 30..120,
        _ => LOCAL_PIECES,
    }
}

/// With a project's folder, the names of its files help with spelling. No speech is an error.
#[cfg_attr(not(feature = "whisper"), expect(unused_variables))]
pub async fn transcribe(
    config: Arc<Config>,
    pieces: Pieces,
    gate: Gate,
    folder: Option<PathBuf>,
) -> anyhow::Result<String> {
    let text = match config.voice.stt.as_ref().map_err(|why| anyhow!("{why}"))? {
        #[cfg(feature = "whisper")]
        Stt::Local(model) => {
            super::whisper::transcribe(&config, model, pieces, gate, folder).await?
        }
        #[cfg(not(feature = "whisper"))]
        Stt::Local(_) => anyhow::bail!(super::models::NO_WHISPER),
        Stt::Remote(service) => by_service(&config, service, pieces, gate).await?,
    };
    ensure!(text.contains(char::is_alphanumeric), "no speech was heard");
    Ok(text)
}

async fn by_service(
    config: &Config,
    service: &Service,
    mut pieces: Pieces,
    gate: Gate,
) -> anyhow::Result<String> {
    let (client, mut text) = (remote::Client::new(config, service).await?, String::new());
    while let Some(piece) = pieces.recv().await {
        if let Some(speech) = block_in_place(|| gate.speech_in(&piece)) {
            append(&mut text, client.transcribe(speech).await?.trim());
        }
    }
    Ok(text)
}

/// Chinese and Japanese have no spaces.
pub fn append(text: &mut String, piece: &str) {
    let is_spaced = |c: char| !matches!(c, '\u{3000}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}');
    if text.ends_with(is_spaced) && piece.starts_with(is_spaced) {
        text.push(' ');
    }
    text.push_str(piece);
}
