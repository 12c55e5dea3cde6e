"""The code that runs beside a device. Executors need only torch and NumPy. Supervisors do not need torch."""
