"""The drawing behind `tsmdp_ppl.plots`."""
