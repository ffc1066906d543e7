//! The dashboard and the API: by plain requests on paused time, and in a browser on real stores.

mod access;
mod actions;
mod api;
mod browser;
mod load;
mod pages;
mod site;
