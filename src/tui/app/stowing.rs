//! When the start of a long conversation is let go of, and when it is read again.

use std::sync::Arc;

use super::App;
use crate::commands::{Request, ScreenRequest, SessionRequest};
use crate::protocol::Entry;
use crate::tui::effect::SessionKey;
use crate::tui::lookup::{Lookup, Sequel};

impl App {
    /// A picker or a search may hold indices of what would go.
    pub(super) fn stow(&mut self, key: SessionKey) {
        match self.parked.iter_mut().find(|parked| parked.key == key) {
            Some(parked) => parked.chat.stow(),
            None if self.overlay.is_none() && self.finder.is_none() => self.chat.stow(),
            None => {}
        }
    }

    pub(super) fn needs_stowed(&self, request: &Request) -> bool {
        let looks_back = match request {
            Request::Sessions(SessionRequest::History | SessionRequest::Branch(None)) => true,
            Request::Screen(ScreenRequest::Copy(number)) => {
                Entry::nth_last_reply(&self.chat.entries, *number).is_none()
            }
            _ => false,
        };
        looks_back && self.chat.stowed.is_some()
    }

    pub(super) fn unstow_if_looking_back(&mut self) {
        if self.finder.is_some() || self.chat.transcript.is_near_top() {
            self.unstow(None);
        }
    }

    pub(super) fn unstow(&mut self, sequel: Option<Sequel>) {
        if let Some(stowed) = &mut self.chat.stowed
            && (!std::mem::replace(&mut stowed.is_on_its_way, true) || sequel.is_some())
        {
            self.look_up(Lookup::Whole(self.chat.id().to_owned(), sequel));
        }
    }

    pub(super) fn take_whole(&mut self, id: String, all: Vec<Arc<Entry>>, sequel: Option<Sequel>) {
        let parked = self.parked.iter_mut().map(|parked| &mut parked.chat);
        let chat = std::iter::once(&mut self.chat).chain(parked).find(|chat| chat.id() == id);
        let Some(chat) = chat else { return };
        chat.unstow(all);
        match sequel.filter(|_| id == self.chat.id() && self.chat.stowed.is_none()) {
            Some(Sequel::Grant(request)) => self.grant(*request),
            Some(Sequel::Land(hit)) => self.look_up(Lookup::Place(id, hit)),
            None => {}
        }
    }
}
