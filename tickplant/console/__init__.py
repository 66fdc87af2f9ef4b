"""The web console: Tornado, and the browser assets that Bokeh ships."""
