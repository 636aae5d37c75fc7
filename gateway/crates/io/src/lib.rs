//! Sockets, TUN and netlink.
